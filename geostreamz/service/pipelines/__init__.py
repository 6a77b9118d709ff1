"""Steps as nodes of a user's own streamz pipeline. Importing any of these modules imports streamz."""
