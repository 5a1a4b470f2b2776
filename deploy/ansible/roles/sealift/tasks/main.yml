- name: Stage
  ansible.builtin.import_tasks: stage.yml
- name: Activate
  ansible.builtin.import_tasks: activate.yml
- name: Roll back
  ansible.builtin.import_tasks: roll_back.yml
