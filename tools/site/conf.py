"""Sphinx's settings. `python -m tools.site` writes the pages that it reads."""

project = "tutorial_ops"
language = "en"
extensions = ["myst_parser", "sphinx.ext.mathjax", "sphinx_copybutton", "tools.site.search"]
highlight_language = "text"
smartquotes = False
add_module_names = False
maximum_signature_line_length = 90

myst_enable_extensions = ["attrs_block", "dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 6
myst_update_mathjax = False

html_theme = "furo"
html_title = "Custom PyTorch operators"
html_static_path = ["static"]
html_css_files = ["katex/dist/katex.min.css", "site.css"]
html_js_files = ["katex/dist/katex.min.js", "pictures.js"]
mathjax_path = "maths.js"  # in place of MathJax, which would come from another host
html_copy_source = False
html_show_copyright = False
templates_path = ["templates"]
html_additional_pages = {"search": "search.html"}
pygments_style = "a11y-high-contrast-light"
pygments_dark_style = "a11y-dark"
