# The JSON Schema description of each suite key, by the name of the class that defines the key.
SuiteSpec:
  name: The display name of the suite. By default, its file's or its directory's name.
  description: A note that is stored with each run.
  versions: What to record as the versions under test. By default, hashes.
  env: Environment variables for this suite. They take precedence over those of the process.
  prompts: Templates, conversations, files or functions. Without any, each case's `prompt` or `input` is sent as it is.
  providers: The models and applications under test.
  targets: Another name for `providers`.
  defaultTest: Checks, variables and options for every case.
  tests: The cases, or the files, globs and generators that hold them.
  dataset: Files of plain rows, whose values are never rendered or run.
  goldens: A golden set, as `NAME` or `NAME@VERSION`.
  traces: Stored production traces to run as cases.
  gate: What `goldgate gate` counts as a regression.
  evaluateOptions: How the suite runs. Flags take precedence over these.
  metadata: Anything to store with each run.
  tags: Labels to store with each run.
  scenarios: Each entry of a scenario's `config` is merged with each of its tests.
  derivedMetrics: Formulas over the totals of named metrics.
  extensions: Hooks, as `file://hooks.py:function`, called around the run and each trial.
  outputPath: Reports to write, relative to the current directory.
  envPath: More `.env` files to read.
  commandLineOptions: Flags of `goldgate run`, in camel case. They take precedence over `evaluateOptions`.
  writeLatestResults: Whether runs are kept in the store.
  assertionTemplates: Checks for `$ref` to point at.
  $schema: Where an editor finds this schema.
Versions:
  system: The version of the system under test.
  prompt: The version of the prompt.
  model: The version of the model.
  promptFiles: The files or globs that prompt functions read, so that an edit to one changes the prompt's version.
EvaluateOptions:
  maxConcurrency: The maximum number of concurrent calls.
  repeat: How many times each case runs.
  cache: Whether model outputs are cached.
  timeoutMs: The timeout of each call, in milliseconds.
  scorerTimeoutMs: The timeout of each check, in milliseconds.
  delay: Call each provider serially, with this delay in milliseconds.
  showProgressBar: Accepted for promptfoo compatibility. It has no effect.
PromptSpec:
  id: The file or function, as `file://...`. Beside `raw`, it names the prompt.
  label: The display name of the prompt.
  raw: The template.
  config: Merged into the provider's config for this prompt.
ProviderSpec:
  id: A model such as `openai:gpt-4.1-mini`, a URL, `file://app.py`, `exec:COMMAND`, `recorded:COLUMN` or `echo`.
  label: The display name of the provider.
  config: A model's settings, an HTTP request, or what a script is given.
  prompts: The labels of the only prompts that it gets.
  cache: Whether your application's outputs are cached, as a model's are.
  transform: JavaScript or a `file://` function that transforms each output.
  delay: Call it serially, with this delay in milliseconds.
  env: Environment variables for this provider alone.
TestSpec:
  id: A name that stays the same across runs. By default, a hash of the variables.
  description: The display name of the case.
  vars: Values for the templates, or a file of them. A list of text makes one case for each item.
  expected: The expected output, for checks that have no `value`.
  category: The group under which it is reported and gated.
  difficulty: A second grouping, such as easy, medium or hard.
  assert: The checks on its output.
  threshold: Pass at this weighted mean score, whether or not every check passes.
  metadata: Anything to keep with the case. `weight` is its weight in rates and means.
  options: How its prompt and output are treated, and model settings.
  providerOutput: An output to score instead of calling the provider.
  providers: The labels of the only providers that get it.
  prompts: The labels of the only prompts that it is sent with.
  provider: A provider to call instead of the suite's.
  assertScoringFunction: A `file://` function that gives the verdict from the scores.
  turns: A conversation. Each turn is a case, and is sent with those before it.
TurnSpec:
  user: The user's message.
  vars: Values for the templates in this turn.
  expected: The expected output of this turn.
  description: The display name of the turn.
  assert: The checks on this turn's output.
  threshold: Pass at this weighted mean score, whether or not every check passes.
TestOptions:
  prefix: Put before the prompt.
  suffix: Put after the prompt.
  disableVarExpansion: Keep a list as one value.
  disableDefaultAsserts: Leave out the checks of `defaultTest`.
  disableConversationVar: Keep earlier turns out of `_conversation`.
  transform: JavaScript or a `file://` function that transforms the output before it is checked.
  postprocess: An older name for `transform`.
  transformVars: JavaScript or a `file://` function that returns more variables.
  storeOutputAs: A variable that holds this output for later cases.
  runSerially: Run after the earlier cases that also set it.
  provider: The judge of checks that name none.
  rubricPrompt: The prompt of `llm-rubric`, instead of the built-in one.
  config: Model settings for this case.
Check:
  type: The type of check. `not-` in front inverts it.
  value: What the check looks for. By default, the case's `expected`.
  threshold: The score or measure at which it passes.
  weight: Its share of the case's score. At 0 it cannot fail the case.
  metric: A name under which its results are reported and gated.
  config: Options of this type of check.
  timeoutMs: Its timeout, in milliseconds.
  range: The lowest and highest score, where they are not 0 and 1.
  informational: Report it, and never count it against the case.
  onlyIfPassing: Score 0 without running it, once an earlier check has failed.
  transform: JavaScript or a `file://` function that transforms the output for this check.
  provider: The judge or the embedding model.
  rubricPrompt: The prompt of `llm-rubric`, instead of the built-in one.
  assert: The members of an `assert-set`.
  description: A note for readers of the suite.
ScenarioSpec:
  config: Partial tests, each of which is merged with each of `tests`.
  tests: The tests, or the files that hold them.
  description: A note for readers of the suite.
GeneratorSpec:
  path: A function that returns tests, as `file://make.py:function`.
  config: What the function is given.
DerivedSpec:
  name: The display name of the metric.
  value: A formula, such as `2 * right / (right + wrong)`.
DatasetSpec:
  path: A CSV, TSV, xlsx, JSON Lines, JSON or YAML file, or a glob.
  columns: The names that the file uses, where they differ from the defaults.
Columns:
  id: The column of ids.
  input: The column of inputs.
  expected: The column of expected outputs.
  category: The column of categories.
  difficulty: The column of difficulties.
  description: The column of descriptions.
GoldensSpec:
  name: The set's name, or the path of its directory.
  version: A released version. By default, the newest.
TraceSelection:
  app: Only this application's traces.
  model: Only the traces of this model.
  since: The earliest, as a date or an age such as `7d`.
  until: The latest, as a date or an age.
  limit: The maximum number of traces.
DropRule: &rule
  maxDrop: The largest drop in the rate that is allowed. 3 points is 0.03.
  maxRelativeDrop: The largest drop that is allowed, as a share of the baseline.
  floor: The lowest rate that is allowed, whatever the baseline.
GatePolicy:
  <<: *rule
  categories: A rule for each category that needs its own.
  metrics: A rule for each named metric that gates.
  mustPass: The ids of cases that have to pass.
  maxCostPerCase: The highest mean cost of an output, in US dollars.
  maxCostIncrease: The largest increase in cost, as a share of the baseline.
  maxLatencyP95Ms: The highest 95th percentile of latency, in milliseconds.
  maxLatencyIncrease: The largest increase in latency, as a share of the baseline.
  maxErrorRate: The share of trials that may be errors before there is no verdict.
  minOverlap: The share of cases that must match the baseline's for there to be a verdict.
  baseline: The baseline's file.
CommandLineOptions:
  maxConcurrency: The maximum number of concurrent calls.
  repeat: How many times each case runs.
  delay: Call each provider serially, with this delay in milliseconds.
  cache: Whether model outputs are cached.
  write: Whether runs are kept in the store.
  output: Reports to write, relative to the current directory.
  envPath: More `.env` files to read.
  description: Overrides the suite's description.
  prompts: Overrides the suite's prompts.
  providers: Overrides the suite's providers.
  tests: A file that overrides the suite's tests.
  vars: Another name for `tests`.
  var: A default for each of these variables.
  grader: The judge of checks that name none.
  promptPrefix: Put before every prompt.
  promptSuffix: Put after every prompt.
  extension: More hooks.
  filterPattern: Run the cases whose description, id or category matches.
  filterMetadata: Run the cases with these `KEY=VALUE` pairs.
  filterProviders: Run the providers whose id or label matches.
  filterTargets: Another name for `filterProviders`.
  filterPrompts: Run the prompts whose id or label matches.
  filterFirstN: Run the first N cases.
  filterRange: Run the cases in `START:END`, counted from 0 and without the last.
  filterSample: Run N cases at random.
  filterSampleSeed: Makes that sample repeatable.
  verbose: &ignored Accepted for promptfoo compatibility. It has no effect.
  table: *ignored
  progressBar: *ignored
  tableCellMaxLength: *ignored
  noShare: *ignored
