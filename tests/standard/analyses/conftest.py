from economies import all_bundles, drawn_figures, few_bundles, few_figures  # noqa: F401
