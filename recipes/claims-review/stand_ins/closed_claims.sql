CREATE TABLE closed_claims (number text PRIMARY KEY, clause text, decision text, account text);
INSERT INTO closed_claims VALUES
    ('GS-2025-0007', '3.1', 'approve', '在二号车间操作冲床时左手被模具压伤。'),
    ('GS-2025-0031', '3.1', 'approve', '在工地拆除脚手架时从高处坠落。'),
    ('GS-2025-0044', '3.2', 'approve', '受公司指派出差，在客户现场安装设备时被砸伤。'),
    ('GS-2025-0058', '3.3', 'approve', '下班途中骑电动车被货车撞倒，交警认定对方全责。'),
    ('GS-2025-0063', '3.4', 'approve', '长期接触粉尘，确诊为职业性尘肺。'),
    ('GS-2025-0079', '3.5', 'reject', '居家办公时被电源线绊倒。'),
    ('GS-2025-0085', '4.1', 'reject', '中午饮用白酒，醉酒后操作机床受伤。'),
    ('GS-2025-0092', '4.3', 'reject', '上班途中闯红灯，交警认定本人负主要责任。'),
    ('GS-2025-0104', '3.1', 'approve', 'A pallet fell on his foot while unloading a trailer during the night shift.'),
    ('GS-2025-0117', '3.2', 'approve', 'Sent to a trade fair, she was hit by a falling banner stand.'),
    ('GS-2025-0121', '3.3', 'approve', 'On the way to work another driver ran into his car at a junction.'),
    ('GS-2025-0138', '3.4', 'approve', 'Hearing loss after twelve years of noise in the bottling hall.'),
    ('GS-2025-0146', '4.1', 'reject', 'He fell from a ladder on shift with alcohol in his blood.'),
    ('GS-2025-0153', '4.2', 'reject', 'Hurt in a fight with a colleague over a private debt.'),
    ('GS-2025-0160', '4.4', 'reject', 'She broke her leg hiking with friends on her day off.');
