# A failure is noted, not raised, so that the last play still runs. Later batches see the note and do nothing.
- name: See whether an earlier batch failed
  ansible.builtin.set_fact:
    sealift_halted: "{{ sealift_failed_hosts | length > 0 }}"

- name: Upgrade this host
  when: sealift_staged is changed and not sealift_halted
  block:
    - name: Switch to it; the runtime goes back by itself if it does not come up
      ansible.builtin.command:
        argv: ["{{ sealift_program }}", activate, --root, "{{ sealift_root }}"]
        expand_argument_vars: false
      changed_when: true

    - name: Note that it was switched
      ansible.builtin.set_fact: {sealift_switched: true}

    - name: Start a first install
      when: sealift_before.rc == 1
      ansible.builtin.command:
        argv: "{{ [sealift_program] + item + ['--root', sealift_root] }}"
        expand_argument_vars: false
      loop: "{{ ([['service', 'install']] if sealift_service | bool else []) + [['start', '--detach']] }}"
      changed_when: true

    - name: Run the site's own check
      when: sealift_check | length > 0
      ansible.builtin.command:
        argv: "{{ sealift_check }}"
      changed_when: false
  rescue:
    - name: Note the failure
      ansible.builtin.set_fact:
        sealift_failure: "{{ ansible_failed_result.stderr | default('', true) or ansible_failed_result.msg | default('failed') }}"
