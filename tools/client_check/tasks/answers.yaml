# Sentences to finish. The items were written by a model, and are model-labelled.
task: quire_answers
dataset_path: json
dataset_kwargs:
  data_files:
    test: answers.jsonl
test_split: test
output_type: generate_until
doc_to_text: start
doc_to_target: " {{end}}"
generation_kwargs:
  until: ["\n", ".", ","]
  max_gen_toks: 16
  do_sample: false
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true, regexes_to_ignore: ["^ "]}
