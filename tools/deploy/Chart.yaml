apiVersion: v2
name: quire
description: Replicas of the Quire LLM server, or a batch job in shards
version: 0.1.0
kubeVersion: ">=1.30.0-0" # For the pre-stop sleep.
