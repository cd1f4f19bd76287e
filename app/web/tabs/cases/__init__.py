"""The Cases tab. Each view is a base class of `tab.CasesTab`."""
