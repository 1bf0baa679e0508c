<?xml version="1.0" encoding="utf-8"?>
{% set requirements = run.index.requirements %}
{% set missed = requirements | rejectattr("met") | list | length %}
<testsuites>
<testsuite name="{{ run.index.title }}" tests="{{ requirements | length + 1 }}" failures="{{ missed }}" errors="{{ 1 if errors else 0 }}">
{% for one in requirements %}
  <testcase classname="xaibench" name="{{ one.get("name") or one.summary }}">
  {% if one.met %}
    <system-out>{{ one.summary }}</system-out>
  {% else %}
    <failure message="{{ one.summary }}">{{ ([one.summary] + (one.get("details") or {}).get("findings", [])) | join("\n") }}</failure>
  {% endif %}
  </testcase>
{% endfor %}
  <testcase classname="xaibench" name="no step of the run may fail">{% if errors %}<error message="{{ errors[0] }}">{{ errors | join("\n") }}</error>{% endif %}</testcase>
</testsuite>
</testsuites>
