- id: leakguard
  name: leakguard
  description: Find data leaks in machine-learning scripts and notebooks.
  entry: leakguard check --force-exclude
  language: python
  types_or: [python, jupyter, quarto, markdown]
  # Markdown is checked only in a `.md` file whose front matter declares a notebook.
  exclude: (?i)\.markdown$
  # One process sees all the files, and uses every core itself.
  require_serial: true
