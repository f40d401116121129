"""Times restride beside its peers on the same cases, and draws the charts."""
