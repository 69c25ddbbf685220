from cvd_app.cli import main

main()
