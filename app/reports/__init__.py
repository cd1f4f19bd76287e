"""Single HTML files that work offline: the case report, the evaluation report and the map."""
