- id: hsidsl-check
  name: hsidsl check
  description: Prove or refute the rules for each spec.
  entry: hsidsl check
  language: python
  files: \.hsi$
  require_serial: true
