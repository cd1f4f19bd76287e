"""The table of conditions: names, synonyms, families, descriptions, prevalence tiers and serious flags."""

from scan_core.taxonomy.lookup import find_condition, get_condition_key, standardize_name
from scan_core.taxonomy.search import search_conditions, suggest_conditions
from scan_core.taxonomy.seriousness import is_serious
from scan_core.taxonomy.table import Condition, Prevalence, load_conditions

__all__ = [
    "Condition",
    "Prevalence",
    "find_condition",
    "get_condition_key",
    "is_serious",
    "load_conditions",
    "search_conditions",
    "standardize_name",
    "suggest_conditions",
]
