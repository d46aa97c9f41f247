# Aaron Johnson, "When the AI Safety Net Catches the Wrong Fish" (2026).
name: num_stages
# The roofline's peaks, from the vendor's data sheet. null: built in, for H100 and H200 models.
peak_tb_per_s: null
peak_tflops: null  # fp32, without tensor cores
