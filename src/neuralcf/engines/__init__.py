"""Arrays in, arrays out: engines know no ids, files or model classes."""
