"""Inferring which directories name a photo's condition, patient, split and kind."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from scan_core.data.directory_names import NameType, classify_name, strip_container_words
from scan_core.data.layout import Layout, Level, LevelRole
from scan_core.errors import ScanError
from scan_core.taxonomy import find_condition, get_condition_key

type Directory = tuple[str, ...]
"""The components of a directory's path, relative to the source."""

_EXAMPLE_COUNT = 5
_FIXED_ROLES = {
    NameType.SPLIT: LevelRole.SPLIT,
    NameType.MODALITY: LevelRole.KIND,
    NameType.CONTAINER: LevelRole.IGNORE,
}
_DIAGNOSIS_TYPES = {NameType.DIAGNOSIS, NameType.POSSIBLE_DIAGNOSIS}
_IDENTIFIER_TYPES = {NameType.PATIENT_CODE, NameType.DATE}


@dataclass(frozen=True)
class DirectoryRoles:
    roles: dict[Directory, list[LevelRole]]
    """For each directory that holds files, the role of each of its components."""
    condition: str = ""
    """The condition of all photos, if no level gives it."""
    question: str = ""
    """Set if the roles are only one of several plausible readings."""
    has_diagnoses: bool = True
    """False if no name is recognised as a diagnosis, and the documented layout is only assumed."""

    def describe_levels(self) -> list[Level]:
        levels = []
        for index in range(max(map(len, self.roles), default=0)):
            directories = [directory for directory in self.roles if len(directory) > index]
            names = list(dict.fromkeys(directory[index] for directory in directories))
            role = Counter(self.roles[directory][index] for directory in directories).most_common(1)[0][0]
            levels.append(Level(index, role, names[:_EXAMPLE_COUNT], len(names)))
        return levels


def assign_roles(
    directories: Collection[Directory], root_name: str, layout: Layout, known_conditions: Iterable[str] = ()
) -> DirectoryRoles:
    """Apply `layout`, or infer the roles. `root_name` is the source's own name; `known_conditions` the library's."""
    if layout.levels is None:
        return _RoleInference(directories, root_name, known_conditions).infer_roles(layout.condition)
    condition_count = layout.levels.count(LevelRole.CONDITION) + bool(layout.condition)
    if condition_count > 1:
        raise ScanError("The layout gives more than one condition for a photo. Choose one level, or name a condition.")
    roles = {path: [*layout.levels, *[LevelRole.IGNORE] * len(path)][: len(path)] for path in directories}
    question = "" if condition_count else "No level holds the conditions. Choose one, or name the photos' condition."
    return DirectoryRoles(roles, layout.condition, question)


class _RoleInference:
    """Locates the condition in each path by the taxonomy, and otherwise applies `condition/patient/photo`.

    Splits, kinds and containers are recognised at any depth. The other components of a path are its "subjects".
    """

    def __init__(self, directories: Collection[Directory], root_name: str, known_conditions: Iterable[str]) -> None:
        known_keys = set(map(get_condition_key, known_conditions))
        names = {root_name, *(name for directory in directories for name in directory)}
        self._types = {name: classify_name(name, known_keys) for name in names}
        self._root_name = root_name
        self._subjects = {
            directory: tuple(name for name in directory if self._types[name] not in _FIXED_ROLES)
            for directory in directories
        }
        self._paths = list(dict.fromkeys(self._subjects.values()))
        depth_count = max(map(len, self._paths), default=0)
        self._names_by_depth = [
            list(dict.fromkeys(path[depth] for path in self._paths if len(path) > depth))
            for depth in range(depth_count)
        ]
        self._question = ""

    def infer_roles(self, condition: str) -> DirectoryRoles:
        if condition := condition or self._find_root_condition():
            depths: dict[Directory, int | None] = dict.fromkeys(self._paths, -1)
        else:
            depths = self._find_condition_depths()
        outer_patient_depth = self._find_outer_patient_depth(depths)
        roles = {}
        for directory, subjects in self._subjects.items():
            subject_roles, depth = [LevelRole.IGNORE] * len(subjects), depths[subjects]
            if depth is not None:
                inner_patient_depth = self._find_inner_patient_depth(subjects, depth + 1)
                patient_depth = inner_patient_depth if outer_patient_depth is None else outer_patient_depth
                roles_by_depth = {depth: LevelRole.CONDITION, patient_depth: LevelRole.PATIENT}
                subject_roles = [roles_by_depth.get(index, LevelRole.IGNORE) for index in range(len(subjects))]
            remaining = iter(subject_roles)
            roles[directory] = [_FIXED_ROLES.get(self._types[name]) or next(remaining) for name in directory]
        has_diagnoses = bool(condition) or any(self._compute_share(n, *_DIAGNOSIS_TYPES) for n in self._names_by_depth)
        return DirectoryRoles(roles, condition, self._question, has_diagnoses)

    def _ask(self, question: str) -> None:
        self._question = self._question or question

    def _compute_share(self, names: Collection[str], *types: NameType) -> float:
        return sum(self._types[name] in types for name in names) / max(len(names), 1)

    def _find_root_condition(self) -> str:
        """Return the source's own name if the source is one condition's directory."""
        root_type, top_names = self._types[self._root_name], next(iter(self._names_by_depth), [])
        if root_type not in _DIAGNOSIS_TYPES:
            return ""
        subject = strip_container_words(self._root_name)
        condition = subject if find_condition(subject) else self._root_name
        question = f"Do all photos show “{condition}”, or is each of {_quote_examples(top_names)} a condition?"
        inner_names = {name for names in self._names_by_depth for name in names}
        if self._compute_share(inner_names, NameType.DIAGNOSIS):
            if 0 < self._compute_share(top_names, *_DIAGNOSIS_TYPES) < 0.5 and root_type == NameType.DIAGNOSIS:
                self._ask(question)
            return ""
        if self._compute_share(top_names, NameType.POSSIBLE_DIAGNOSIS) > 0.5:
            if root_type == NameType.POSSIBLE_DIAGNOSIS:
                return ""
            self._ask(question)
        elif root_type == NameType.POSSIBLE_DIAGNOSIS and self._compute_share(top_names, NameType.OTHER):
            self._ask(question)
        return condition

    def _find_condition_depths(self) -> dict[Directory, int | None]:
        """Return the index of the condition in each path of subjects, or None if the path has none."""
        diagnoses = {
            name for names in self._names_by_depth for name in names if self._types[name] == NameType.DIAGNOSIS
        }
        diagnoses = diagnoses or next(
            (set(names) for names in self._names_by_depth if self._compute_share(names, *_DIAGNOSIS_TYPES) > 0.5), set()
        )
        depths: dict[Directory, int | None] = {}
        for path in self._paths:
            if indices := [index for index, name in enumerate(path) if name in diagnoses]:
                depths[path] = indices[0]
                if len({get_condition_key(path[index]) for index in indices}) > 1:
                    self._ask(f"Is the condition of {'/'.join(path)} “{path[indices[0]]}” or “{path[indices[-1]]}”?")
        if not depths:
            default_depth = self._find_default_depth()
            return {path: default_depth if len(path) > default_depth else None for path in self._paths}
        # A directory outside the taxonomy is a condition if a sibling is one, or else if it is at the usual depth.
        parents = {path[:depth] for path, depth in depths.items()}
        usual_depth = Counter(depths.values()).most_common(1)[0][0] or 0
        for path in self._paths:
            if path not in depths:
                depth = next((index for index in range(len(path), -1, -1) if path[:index] in parents), usual_depth)
                is_condition = depth < len(path) and self._types[path[depth]] not in _IDENTIFIER_TYPES
                depths[path] = depth if is_condition else None
        return depths

    def _find_default_depth(self) -> int:
        """Return the depth of the conditions when no name is a diagnosis: the first below any wrapper."""
        depth = 0
        while depth + 1 < len(self._names_by_depth) and self._is_wrapper(depth):
            depth += 1
        names = self._names_by_depth[depth] if self._names_by_depth else []
        if self._compute_share(names, *_IDENTIFIER_TYPES) > 0.5:
            self._ask(f"The directories {_quote_examples(names)} do not look like conditions. What do they hold?")
        return depth

    def _is_wrapper(self, depth: int) -> bool:
        names, inner_names = self._names_by_depth[depth : depth + 2]
        if self._compute_share(inner_names, NameType.OTHER, NameType.POSSIBLE_DIAGNOSIS) <= 0.5:
            return False
        if self._compute_share(names, NameType.DATE) == 1:
            return True
        nested_count = sum(len(path) > depth + 1 for path in self._paths)
        if len(names) > 1 or nested_count < len(self._paths) - 1:
            return False
        # One directory holds everything: it is a wrapper of conditions, or a condition with patients.
        innermost_names = next(iter(self._names_by_depth[depth + 2 :]), [])
        if self._compute_share(innermost_names, NameType.PATIENT_CODE) > 0.5:
            return True
        if not self._root_name or self._compute_share(innermost_names, NameType.OTHER):
            self._ask(f"Is “{names[0]}” one condition, or is each of {_quote_examples(inner_names)} a condition?")
        return False

    def _find_inner_patient_depth(self, path: Directory, start: int) -> int:
        """Return `start`, or the next depth if `path` has a date above a patient, as in `Eczema/2024/Anna`."""
        is_date = [self._types[name] == NameType.DATE for name in path[start : start + 2]]
        return start + 1 if is_date == [True, False] and not path[start + 1].isdigit() else start

    def _find_outer_patient_depth(self, depths: dict[Directory, int | None]) -> int | None:
        """Return the depth of the patients if they are above the conditions, as in `patient/condition/photo`."""
        paths_by_depth = defaultdict(list)
        for path, depth in depths.items():
            if depth is not None:
                paths_by_depth[depth].append(path)
        if len(paths_by_depth) != 1:
            return None
        ((depth, paths),) = paths_by_depth.items()
        inner_names = {path[depth + 1] for path in paths if len(path) > depth + 1}
        for outer_depth in reversed(range(depth)):
            names = list(dict.fromkeys(path[outer_depth] for path in paths))
            if self._compute_share(names, NameType.PATIENT_CODE) > 0.5:
                return outer_depth
            is_grouping = len(names) == 1 or self._compute_share(names, NameType.DATE, NameType.FAMILY) > 0.5
            if not is_grouping and self._compute_share(inner_names, NameType.PATIENT_CODE) <= 0.5:
                self._ask(f"Are the directories {_quote_examples(names)} patients, conditions, or neither?")
        return None


def _quote_examples(names: list[str]) -> str:
    return ", ".join(f"“{name}”" for name in names[:3]) + (", …" if len(names) > 3 else "")
