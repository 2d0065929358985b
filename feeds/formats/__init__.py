"""From bytes to tables: delimited text, workbooks, JSON, dates and numbers."""
