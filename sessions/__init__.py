"""The rules, free of I/O: window, versions, prompt layout, cell budget and gate."""
