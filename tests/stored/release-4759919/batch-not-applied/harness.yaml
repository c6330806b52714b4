model:
  provider: openai
  name: scripted
  api_base: http://server.invalid/v1
  retry_seconds: 5
