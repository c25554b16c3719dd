# yaml-language-server: $schema=goldgate.schema.json
description: Routes support messages to a team.

prompts:
  - |
    Which team should handle this message: billing, technical or other? Answer in one word.

    {{ message }}

providers:
  # Your application. To try a model, run: EVAL_PROVIDER=openai:gpt-4.1-mini goldgate run
  - "{{ env.EVAL_PROVIDER or 'file://eval_app.py' }}"

# These checks apply to every case.
defaultTest:
  assert:
    - type: icontains # with no `value`, it looks for the case's `expected`
    - type: word-count
      value: {max: 3}
      metric: brevity

tests:
  - vars: {message: I was charged twice this month.}
    expected: billing
    category: billing
  - vars: {message: The app crashes when I upload a photo.}
    expected: technical
    category: technical
  - vars: {message: Do you have an office in Lisbon?}
    expected: other
    category: other
    assert: # checks for this case alone
      - type: not-icontains
        value: sorry
