"""The page: read-only, rendered on the server, with no asset to fetch. Only refreshing runs a script."""
