"""A run's `report_dir`: its saved evaluations, and the page that is made from them."""
