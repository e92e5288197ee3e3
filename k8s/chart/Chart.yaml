apiVersion: v2
name: warmgate
description: A gateway for vLLM that fits each request to a token budget and routes it to the worker that holds its prefix
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
