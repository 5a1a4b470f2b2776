# ansible-playbook -i INVENTORY rollout.yml -e @VARIABLES.yml; docs/fleets.md lists the variables.
- name: Stage the release on every host, so that a bad bundle or an unfit host stops nothing that runs
  hosts: "{{ sealift_hosts | default('all') }}"
  gather_facts: false
  any_errors_fatal: true
  tasks:
    - name: Stage
      ansible.builtin.import_role: {name: sealift, tasks_from: stage}

- name: Upgrade a canary, then the rest in batches
  hosts: "{{ sealift_hosts | default('all') }}"
  gather_facts: false
  any_errors_fatal: true
  serial: "{{ sealift_batches | default([1, '25%']) }}"
  tasks:
    - name: Activate
      ansible.builtin.import_role: {name: sealift, tasks_from: activate}

- name: After a failure, take the hosts that were upgraded back
  hosts: "{{ sealift_hosts | default('all') }}"
  gather_facts: false
  tasks:
    - name: Roll back
      ansible.builtin.import_role: {name: sealift, tasks_from: roll_back}
