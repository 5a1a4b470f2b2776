- name: Go back to the release from before this run
  when: sealift_failed_hosts | length > 0 and sealift_switched | default(false) and sealift_before.rc == 0
  ansible.builtin.command:
    argv: ["{{ sealift_program }}", rollback, --root, "{{ sealift_root }}", --to, "{{ (sealift_before.stdout | from_json).folder | basename }}"]
    expand_argument_vars: false
  changed_when: true

- name: Report the failure
  when: sealift_failure is defined
  ansible.builtin.fail:
    msg: "The rollout stopped at {{ inventory_hostname }}: {{ sealift_failure }}"
