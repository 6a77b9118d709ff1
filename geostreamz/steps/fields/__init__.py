"""The steps that add, change and drop fields."""
