# `chromatin-book build` runs the notebooks, then renders a copy of this folder with them in it.
title: chromatin-book
author: the chromatin-book contributors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [_build, downloads, generated]
execute:
  execute_notebooks: "off"
parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]
bibtex_bibfiles: [references.bib]
sphinx:
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx-mathjax-offline
  config:
    bibtex_reference_style: author_year
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_use_ivar: true
    napoleon_use_rtype: false
    myst_heading_anchors: 3
    nb_merge_streams: true
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    html_copy_source: false
    html_context: {default_mode: light}
    html_theme_options:
      navbar_persistent: []
      use_download_button: false
