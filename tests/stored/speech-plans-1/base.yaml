tokenizer: ../speech-1/spm.model
langs: [fra, eng]
num_units: 32
unit_langs: [fra, eng]
