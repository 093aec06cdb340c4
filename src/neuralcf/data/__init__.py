"""Reading, id maps, the interactions table and its splits."""
