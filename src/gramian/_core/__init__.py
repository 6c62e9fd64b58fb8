"""Building blocks that know no engine."""
