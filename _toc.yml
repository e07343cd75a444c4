# Each chapter's title has its number, which is that of its file.
format: jb-book
root: book/index
parts:
  - caption: Bases
    chapters:
      - file: book/01_fourier
      - file: book/02_dft_fft
      - file: book/03_spectral_solver
      - file: book/04_wavelets
  - caption: Operators
    chapters:
      - file: book/04b_neural_networks
      - file: book/05_wno
      - file: book/06_piwno
  - caption: Diffusion
    chapters:
      - file: book/07_wdno
      - file: book/07b_autoregressive
      - file: book/08_ks_chaos
      - file: book/08b_benchmarks
      - file: book/09_super_resolution
      - file: book/10_control
  - caption: Systems
    chapters:
      - file: book/11_shocks
      - file: book/12_waves
      - file: book/13_excitable
      - file: book/14_smoke
      - file: book/15_weather
  - caption: Your own problem
    chapters:
      - file: book/16_your_equation
      - file: book/17_your_data
  - caption: Appendices
    chapters:
      - file: book/99_sources
      - file: book/reference/results
      - file: book/reference/choosing
      - file: book/reference/notation
      - file: book/reference/bibliography
  - caption: Reference
    chapters:
      - file: book/reference/running
      - file: book/reference/solver
      - file: book/reference/wavelets
      - file: book/reference/data
      - file: book/reference/api
      - file: book/reference/operators
      - file: book/reference/refining
      - file: book/reference/control
      - file: book/reference/metrics
      - file: book/reference/checkpoints
      - file: book/reference/benchmarks
      - file: book/reference/speed
      - file: book/reference/gpu
      - file: book/reference/contributing
