import pytest

from scan_core import read_source
from tests.data.source_files import write_files


def list_splits(source):
    return {(photo.file.name, photo.label, photo.split, photo.metadata.patient) for photo in source.photos}


def test_sd198_as_published(tmp_path):
    names = ["Alopecia_Areata/001HB.jpg", "Alopecia_Areata/003HB.jpg", "Stasis_Edema/050HB.jpg"]
    photos = read_source(write_files(tmp_path, [f"images/{name}" for name in names])).photos
    assert [(photo.label, photo.split) for photo in photos[1:]] == [
        ("Alopecia Areata", "base"),
        ("Stasis Edema", "base"),
    ]
    assert photos[0].metadata.patient == photos[1].metadata.patient != photos[2].metadata.patient


def test_derm7pt_as_published(tmp_path):
    table = "case_num,diagnosis,clinic,derm\n1,clark nevus,NEL/a.JPG,NEL/b.JPG\n2,melanosis,x/c.jpg,x/d.jpg\n"
    write_files(tmp_path, [f"images/{name}.jpg" for name in ("Nel/a", "Nel/b", "x/c", "x/d")], {"meta/meta.csv": table})
    assert {("a.jpg", "clark nevus", "base", "case 1"), ("d.jpg", "melanosis", "novel", "case 2")} < list_splits(
        read_source(tmp_path)
    )
    assert list_splits(read_source(tmp_path, second_paper=True)) == {
        ("b.jpg", "nevus", "base", "case 1"),
        ("d.jpg", "miscellaneous", "novel", "case 2"),
    }


@pytest.mark.parametrize(
    ("name", "table", "lesion"),
    [
        ("HAM10000_metadata.csv", "lesion_id,image_id,dx\nH1,ISIC_1,df\n", "H1"),
        ("ISIC2018_Task3_Training_GroundTruth.csv", "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC\nISIC_1,0,0,0,0,0,1.0,0\n", ""),
    ],
)
def test_isic_2018_as_published(tmp_path, name, table, lesion):
    write_files(tmp_path, ["input/ISIC_1.jpg", "input/LICENSE.txt"], {name: table})
    assert list_splits(read_source(tmp_path)) == {("ISIC_1.jpg", "Dermatofibroma", "novel", lesion)}
