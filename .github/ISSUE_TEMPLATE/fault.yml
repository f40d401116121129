name: A fault
description: A wrong result, a crash, an error that misleads, or a device that is not found.
body:
  - type: textarea
    id: what
    attributes:
      label: What did you do, and what happened?
      description: Give the command or the code, the whole message, and what you expected.
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: The output of `restride doctor --json`
      description: It lists your drivers and devices, and tries each. It names no user, host or folder.
      render: json
    validations:
      required: true
