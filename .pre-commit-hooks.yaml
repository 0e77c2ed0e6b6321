# Hooks for pre-commit. docs/ci.md shows how to use them.
- id: kgen-check
  name: kgen's output is up to date
  entry: kgen build --check
  args: [specs]
  language: python
  files: \.(toml|j2|ptx|s|json|h)$
  pass_filenames: false

- id: kgen-validate
  name: kgen's output computes what its specs say
  entry: kgen validate
  args: [specs]
  language: python
  files: \.(toml|j2|ptx|s|json)$
  pass_filenames: false

- id: kgen-diff
  name: kgen finds no difference between two listings
  description: Its `args` name the two listings or folders.
  entry: kgen diff
  language: python
  files: \.(ptx|s)$
  pass_filenames: false
