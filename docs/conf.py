"""Sphinx settings. Build the site with: make docs"""

from docutils import nodes
from latex2mathml.converter import convert

project = html_title = "torchrl_options"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_show_copyright = False
html_math_renderer = "mathml"
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True, "exclude-members": "default_keys"}
napoleon_use_ivar = True


def write_mathml(translator, node):
    """Browsers draw MathML themselves, so the site needs no script and works offline."""
    if isinstance(node, nodes.math_block):
        formula = convert(node.astext(), display="block")
        translator.body.append(f'<div class="formula">{formula}</div>')
    else:
        translator.body.append(convert(node.astext()))
    raise nodes.SkipNode


def drop_diff_headers(app, document):
    """A diff's first two lines are absolute paths on the machine that built the site."""
    for block in document.findall(nodes.literal_block):
        if block.get("language") == "udiff":
            block.rawsource = block.astext().split("\n", 2)[2]
            block[:] = [nodes.Text(block.rawsource)]


def setup(app):
    app.connect("doctree-read", drop_diff_headers)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
