"""What operators take and give: dtypes, columns, their descriptions, and the rules for one element."""
