"""Gauging: a part's outline and dimensions, held to their tolerances."""
