"""Tables, pictures, charts, the HTML page and the progress bar, all drawn from plain data."""
