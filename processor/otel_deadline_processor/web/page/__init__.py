"""The page: read-only, rendered on the server, with no script and no asset to fetch."""
