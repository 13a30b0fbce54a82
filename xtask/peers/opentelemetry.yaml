registry: pypi
as_of: "2027-01-02"
packages:
  - openai==3.77.0
  - openinference-instrumentation-openai==0.1.66
  - opentelemetry-exporter-otlp-proto-http==1.46.2
  - opentelemetry-instrumentation-openai==0.62.4
  - opentelemetry-sdk==1.46.2
  - rotel==0.0.1a15
