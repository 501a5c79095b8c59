"""Each builder fills a workload's folder from public sources, and returns what those are."""
