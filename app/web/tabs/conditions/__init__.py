"""The Conditions tab. Each view is a base class of `tab.ConditionsTab`."""
