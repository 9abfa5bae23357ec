"""The status pages, the JSON API and the metrics. They run outside the inspection process, and only watch it."""
