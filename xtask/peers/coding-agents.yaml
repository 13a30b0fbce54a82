registry: npm
as_of: "2027-01-02"
packages: ["@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.4"]
