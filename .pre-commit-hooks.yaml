- id: hsidsl-check
  name: hsidsl check
  description: Prove or refute the conditions of each spec.
  entry: hsidsl check
  language: python
  files: \.hsi$
  require_serial: true
