"""From a query to ranked lists, for Python, the command and the server alike."""
