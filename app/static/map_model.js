/* The map's data as linked objects: families, conditions, sub-clusters and points. The JSON is built in map_data.py. */
const MODALITY_NAMES = ["Clinical", "Dermoscopic"];
const UNKNOWN_FAMILY = "Other conditions";

class MapModel {
  /** `data` has `atlas` and, in the app, `library` and `case`. */
  constructor({ atlas, library, case: openCase }) {
    this.conditionsByKey = new Map();
    this.builtInConditions = atlas.conditions.map((record) => this.addCondition(record));
    this.subClusters = atlas.sub_clusters.map((record, index) => {
      const condition = this.builtInConditions[record.label];
      const subCluster = { ...record, index, condition, points: [], number: condition.subClusters.length + 1 };
      condition.subClusters.push(subCluster);
      return subCluster;
    });
    this.atlasPoints = createPoints("atlas", atlas.points, [...atlas.points.labels.keys()]);
    for (const point of this.atlasPoints) {
      point.condition = this.builtInConditions[atlas.points.labels[point.index]];
      point.rank = atlas.points.ranks[point.index];
      point.condition.atlasPoints.push(point);
      // In a format 1 model, a point can be in another condition's sub-cluster.
      const subCluster = this.subClusters[atlas.points.clusters[point.index]];
      if (subCluster.condition === point.condition) (point.subCluster = subCluster).points[point.rank] = point;
    }
    this.libraryPoints = library ? this.addLibrary(library) : [];
    this.casePoints = openCase ? createPoints("case", openCase, openCase.ids) : [];
    this.conditions = [...this.conditionsByKey.values()].sort((a, b) => a.name.localeCompare(b.name));
    this.views = [...new Set(atlas.points.views)].sort();
  }

  /** A taught condition and a built-in one with the same key are one condition. */
  addCondition(record) {
    const empty = { atlasPoints: [], libraryPoints: [], subClusters: [], accuracy: [], previous_names: [] };
    const condition = Object.assign(this.conditionsByKey.get(record.key) ?? empty, record);
    condition.family ||= UNKNOWN_FAMILY;
    condition.searchNames = [condition.name, ...condition.synonyms].map(tokenizeSearchText);
    this.conditionsByKey.set(record.key, condition);
    return condition;
  }

  addLibrary({ conditions, points, substitutes }) {
    const taughtConditions = conditions.map((record) => this.addCondition(record));
    const libraryPoints = createPoints("library", points, points.ids);
    for (const point of libraryPoints) {
      point.condition = taughtConditions[points.labels[point.index]];
      point.modality = points.modalities[point.index];
      point.credit = points.credits[point.key];
      point.condition.libraryPoints.push(point);
    }
    this.libraryPointsById = new Map(libraryPoints.map((point) => [point.key, point]));
    for (const [cluster, ids] of Object.entries(substitutes)) this.subClusters[cluster].substitutes = this.getLibraryPoints(ids);
    return libraryPoints;
  }

  getLibraryPoints(ids) {
    return ids.map((id) => this.libraryPointsById.get(id)).filter(Boolean);
  }

  findCondition(name) {
    return this.conditions.find((condition) => condition.name === name) ?? this.searchConditions(name).find((match) => match.isExact)?.condition;
  }

  /** Return {condition, synonym, isExact} where each word of `query` starts a word of a name, synonym or family. */
  searchConditions(query) {
    const prefixes = tokenizeSearchText(query);
    const matchesPrefixes = (words) => prefixes.every((prefix) => words.some((word) => word.startsWith(prefix)));
    const matches = this.conditions.flatMap((condition) => {
      const exactIndex = condition.searchNames.findIndex((words) => words.join("") === prefixes.join(""));
      const nameIndex = exactIndex >= 0 ? exactIndex : condition.searchNames.findIndex(matchesPrefixes);
      if (nameIndex < 0 && !matchesPrefixes(tokenizeSearchText(condition.family))) return [];
      const order = exactIndex >= 0 ? 0 : nameIndex === 0 ? 1 : nameIndex > 0 ? 2 : 3;
      return { condition, synonym: condition.synonyms[nameIndex - 1], isExact: exactIndex >= 0, order };
    });
    return prefixes.length ? matches.sort((a, b) => a.order - b.order) : [];
  }
}

/** `kind` is "atlas", "library" or "case". A point's `view` is the modality whose layout it is in. */
function createPoints(kind, { views, positions }, keys) {
  return keys.map((key, index) => ({ id: `${kind}-${key}`, kind, key, index, positions, view: views[index], modality: views[index] }));
}

/** Split into words without case, accents, possessives, plurals or British spelling ("naevus", "tumour"). */
function tokenizeSearchText(text) {
  const folded = text.normalize("NFKD").toLowerCase().replace(/\p{M}|['’]s\b/gu, "");
  const words = folded.replace(/[ao](?=e)|(?<=\w\wo)u(?=r)/g, "").match(/[\p{L}\p{N}]+/gu) ?? [];
  return words.map((word) => word.replace(/(?<=\w\w[^isu])s$/, ""));
}

function getPosition(point, projection) {
  const [x, y] = point.positions[projection];
  return [x[point.index], y[point.index]];
}

/** Return the position of the point nearest to the median, so that a label is never in empty space. */
function findCenter(points, projection) {
  const positions = points.map((point) => getPosition(point, projection));
  const [x, y] = [0, 1].map((axis) => Float64Array.from(positions, (position) => position[axis]).sort()[positions.length >> 1]);
  const getDistance = (position) => Math.hypot(position[0] - x, position[1] - y);
  return positions.reduce((best, position) => (getDistance(position) < getDistance(best) ? position : best));
}

/** Return [[minX, maxX], [minY, maxY]], ignoring `outlierFraction` of the points at each end of each axis. */
function computeBounds(points, projection, outlierFraction = 0) {
  return [0, 1].map((axis) => {
    const values = Float64Array.from(points, (point) => point.positions[projection][axis][point.index]).sort();
    const outlierCount = Math.floor(values.length * outlierFraction);
    return [values[outlierCount], values.at(-1 - outlierCount)];
  });
}
