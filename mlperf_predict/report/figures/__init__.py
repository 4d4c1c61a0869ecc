"""The report's figures. They need no display, and leave Matplotlib's own settings as they were."""
