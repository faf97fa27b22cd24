"""Large pretrained transformers, as OpenVINO graphs built from their published weights."""
