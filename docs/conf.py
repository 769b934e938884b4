"""Sphinx settings. Build the site with: make docs"""

import inspect

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.util.inspect import stringify_signature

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


def show_constructor(app, what, name, documented, options, signature, returns):
    """TensorDictModuleBase has a ``__new__`` that takes anything, which autodoc would show."""
    if what != "class" or not signature or not signature.startswith("(*args"):
        return None
    own = inspect.signature(documented.__init__)
    shown = own.replace(parameters=list(own.parameters.values())[1:])
    return stringify_signature(shown, show_annotation=False, show_return_annotation=False), None


def setup(app):
    app.connect("autodoc-process-signature", show_constructor)
    app.connect("doctree-read", drop_diff_headers)
    app.add_html_math_renderer("mathml", (write_mathml, None), (write_mathml, None))
