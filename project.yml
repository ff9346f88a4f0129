title: spacy-han
description: >-
  From labelled text to an installable attention classifier. Change a variable like this:
  spacy project run all . --vars.data tickets.csv

vars:
  gpu: -1
  version: "0.1.0"
  # word2vec's threads. With 1 it is slower, and gives the same vectors every time.
  workers: 2
  # word2vec's code: builtin or gensim.
  trainer: builtin

  # Workflow `all`
  name: han
  data: assets/downloads/imdb.jsonl
  config: configs/han.cfg
  lang: en
  # Columns to split by. With no name, the only column of dates is used; `none` uses none.
  date_column: ""
  group_column: ""

  # Workflow `zh`
  zh_name: bilstm
  zh_data: assets/downloads/reviews-zh.jsonl
  zh_config: configs/bilstm.cfg
  as_zh: >-
    --vars.name=${vars.zh_name} --vars.data='${vars.zh_data}' --vars.config='${vars.zh_config}' --vars.lang=zh
    --vars.version=${vars.version} --vars.gpu=${vars.gpu} --vars.workers=${vars.workers}
    --vars.date_column='${vars.date_column}' --vars.group_column='${vars.group_column}'

  # Workflow `paper`, for the .txt.ss files of Tang et al. 2015. The samples only show the format.
  paper_name: paper
  paper_train: assets/samples/train.txt.ss
  paper_dev: assets/samples/dev.txt.ss
  paper_test: assets/samples/test.txt.ss
  paper_config: configs/han-paper.cfg
  paper_trainer: gensim
  as_paper: >-
    --vars.name=${vars.paper_name} --vars.config='${vars.paper_config}' --vars.lang=${vars.lang}
    --vars.trainer=${vars.paper_trainer}
    --vars.gpu=${vars.gpu} --vars.workers=${vars.workers}

  # Workflow `distill`, on `data`. The teacher needs the transformers extra, and reads about 6 reviews a second.
  student_name: student
  labels: 500
  unlabelled: 2000

  # Workflow `pretrain`. It needs the transformers extra, and a file of sentences in the language `lang`.
  sentences: assets/samples/unlabelled.txt
  pretrain_epochs: 8

directories: [assets, corpus, vectors, training, metrics, packages]

workflows:
  all: [download, convert, vectors, train, evaluate, package, plugin]
  zh: [download-zh, convert-zh, vectors-zh, train-zh, evaluate-zh, package-zh, plugin]
  paper: [convert-paper, vectors-paper, train-paper, evaluate-paper]
  distill: [download, draw, teacher, student, package-student, plugin]
  pretrain: [encode-sentences, pretrain-network]

commands:
  - name: plugin
    help: Build spacy-han's own wheel, which a model's wheel needs
    script:
      - python -m pip wheel . --no-deps --quiet --wheel-dir packages

  - name: download
    help: Fetch the demo reviews and check their hash
    script:
      - >-
        python scripts/download.py "${vars.data}"
    outputs: ["${vars.data}"]

  - name: convert
    help: Split 80/10/10 into DocBins
    script:
      - >-
        python -m spacy han convert "${vars.data}" corpus/${vars.name}
        --lang ${vars.lang} --config "${vars.config}"
        --date-column "${vars.date_column}" --group-column "${vars.group_column}"
    # Without the slash, spaCy would join a list of two variables into one string.
    deps: ["${vars.data}/", "${vars.config}"]
    outputs: ["corpus/${vars.name}"]

  - name: vectors
    help: Train word2vec on the training text, if the network starts from scratch
    script:
      - >-
        python -m spacy han vectors corpus/${vars.name}/train.spacy vectors/${vars.name} --trainer ${vars.trainer}
        --lang ${vars.lang} --config "${vars.config}" --workers ${vars.workers} --if-needed
    deps: ["${vars.config}", "corpus/${vars.name}/train.spacy"]
    outputs: ["vectors/${vars.name}"]

  - name: train
    help: Train, then calibrate on the dev set
    script:
      - >-
        python scripts/fit_config.py "${vars.config}" corpus/${vars.name} vectors/${vars.name}
        training/${vars.name}/config.cfg
      - >-
        python -m spacy train training/${vars.name}/config.cfg --output training/${vars.name}
        --paths.train corpus/${vars.name}/train.spacy --paths.dev corpus/${vars.name}/dev.spacy
        --nlp.lang ${vars.lang} --gpu-id ${vars.gpu}
      - >-
        python -m spacy han calibrate training/${vars.name}/model-best corpus/${vars.name}/dev.spacy
        --gpu-id ${vars.gpu}
    deps: ["${vars.config}", "corpus/${vars.name}", "vectors/${vars.name}"]
    outputs: ["training/${vars.name}/model-best"]

  - name: evaluate
    help: Measure the model on the test set
    script:
      - >-
        python -m spacy han evaluate training/${vars.name}/model-best corpus/${vars.name}/test.spacy
        --output metrics/${vars.name}.json --html metrics/${vars.name}.html --gpu-id ${vars.gpu}
    deps: ["training/${vars.name}/model-best", "corpus/${vars.name}/test.spacy"]
    outputs: ["metrics/${vars.name}.json"]

  - name: package
    help: Build the model's wheel with `spacy package`. If the latest rows were held out, train on them too
    script:
      - >-
        python scripts/package.py training/${vars.name} "${vars.data}" "${vars.config}"
        ${vars.name} ${vars.version} ${vars.gpu}
    deps: ["training/${vars.name}/model-best"]
    outputs: ["packages/${vars.lang}_${vars.name}-${vars.version}-py3-none-any.whl"]

  - name: draw
    help: Draw a few labelled rows, some texts without their labels, and rows to measure on
    script:
      - >-
        python scripts/draw.py "${vars.data}" corpus/${vars.student_name} ${vars.labels} ${vars.unlabelled}
    deps: ["${vars.data}"]
    outputs: ["corpus/${vars.student_name}"]

  - name: teacher
    help: Train the `few` config on the labelled rows
    script:
      - >-
        python -m spacy han train corpus/${vars.student_name}/labelled.jsonl training/${vars.student_name}-teacher
        --config few --lang ${vars.lang} --gpu-id ${vars.gpu} --force
    deps: ["corpus/${vars.student_name}/labelled.jsonl"]
    outputs: ["training/${vars.student_name}-teacher/model-best"]

  - name: student
    help: Distil the teacher into a fast model
    script:
      - >-
        python -m spacy han distill training/${vars.student_name}-teacher/model-best
        corpus/${vars.student_name}/unlabelled.jsonl training/${vars.student_name}
        --labelled corpus/${vars.student_name}/labelled.jsonl --dev corpus/${vars.student_name}/dev.jsonl
        --extra-text 0 --gpu-id ${vars.gpu} --force
    deps: ["training/${vars.student_name}-teacher/model-best", "corpus/${vars.student_name}"]
    outputs: ["training/${vars.student_name}/model-best"]

  - name: encode-sentences
    help: Have pretrained encoders give each sentence a vector. It goes on from its last shard if it was stopped
    script:
      - python scripts/encode_sentences.py "${vars.sentences}" corpus/pretrain-${vars.lang} --lang ${vars.lang}

  - name: pretrain-network
    help: Train a network to give those vectors
    script:
      - >-
        python scripts/pretrain.py corpus/pretrain-${vars.lang} training/pretrained/${vars.lang}.safetensors
        --epochs ${vars.pretrain_epochs}
    deps: ["corpus/pretrain-${vars.lang}"]
    outputs: ["training/pretrained/${vars.lang}.safetensors"]

  # The other workflows run the steps above with their own variables.
  - name: download-zh
    script: ["python -m weasel run download . ${vars.as_zh}"]
  - name: convert-zh
    script: ["python -m weasel run convert . ${vars.as_zh}"]
  - name: vectors-zh
    script: ["python -m weasel run vectors . ${vars.as_zh}"]
  - name: train-zh
    script: ["python -m weasel run train . ${vars.as_zh}"]
  - name: evaluate-zh
    script: ["python -m weasel run evaluate . ${vars.as_zh}"]
  - name: package-zh
    script: ["python -m weasel run package . ${vars.as_zh}"]

  - name: convert-paper
    help: Make DocBins that keep the files' tokens and sentences
    script:
      - >-
        python -m spacy han convert "${vars.paper_train}" corpus/${vars.paper_name}
        --dev "${vars.paper_dev}" --test "${vars.paper_test}" --lang ${vars.lang} --config "${vars.paper_config}"
  - name: vectors-paper
    script: ["python -m weasel run vectors . ${vars.as_paper}"]
  - name: train-paper
    script: ["python -m weasel run train . ${vars.as_paper}"]
  - name: evaluate-paper
    script: ["python -m weasel run evaluate . ${vars.as_paper}"]

  - name: package-student
    script:
      - >-
        python -m weasel run package . --vars.name=${vars.student_name} --vars.lang=${vars.lang}
        --vars.version=${vars.version}
