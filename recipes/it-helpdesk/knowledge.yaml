# Invented. An article has one entry for each language, and the user gets its text word for word.
- id: password
  title: Reset a forgotten or expired password
  text: Open id.corp.example, choose "Forgot password" and enter the code sent to you. A new password needs 12 characters.
- id: password
  title: 重置忘记或过期的密码
  text: 打开 id.corp.example，选择“忘记密码”，输入收到的验证码。新密码至少 12 位。
- id: locked
  title: Unlock a locked account
  text: Five wrong attempts lock an account for 30 minutes. To unlock it sooner, call extension 8000 with your staff number.
- id: locked
  title: 解锁被锁定的账号
  text: 连续输错五次，账号会锁定 30 分钟。如需提前解锁，请拨打分机 8000 并报上工号。
- id: vpn-laptop
  title: Connect to the VPN from a laptop at home or when travelling
  text: Start CorpConnect on your computer, choose the gateway "Remote" and sign in. The intranet then works outside the office.
- id: vpn-laptop
  title: 在家或出差时用电脑连接 VPN
  text: 在笔记本上启动 CorpConnect，选择“远程”网关并登录，即可在公司外访问内网。
- id: vpn-phone
  title: Connect to the VPN from a phone or tablet
  text: Install CorpConnect Mobile on your iPhone, iPad or Android, and scan the QR code at id.corp.example.
- id: vpn-phone
  title: 用手机或平板连接 VPN
  text: 在苹果或安卓设备上安装 CorpConnect Mobile，然后扫描 id.corp.example 上的二维码。
- id: mail-phone
  title: Set up email on a phone or tablet
  text: On your iPhone, iPad or Android, add an Exchange account with the server mail.corp.example and your work mail address.
- id: mail-phone
  title: 在手机或平板上设置邮箱
  text: 在苹果或安卓设备上添加 Exchange 账户，服务器填 mail.corp.example，即可收发工作邮件。
- id: mailbox-full
  title: Free up space in a full mailbox
  text: The quota is 5 GB, and over it you cannot send. Empty Deleted Items, then archive old mail with large attachments.
- id: mailbox-full
  title: 邮箱满了，清理空间
  text: 邮箱容量为 5 GB，超出后无法发信。请清空已删除邮件，再把带大附件的旧邮件归档。
- id: wifi
  title: Join the office Wi-Fi, or get a guest onto it
  text: Staff join the wireless network CORP with their own login. Visitors get a one-day code for CORP-Guest at reception.
- id: wifi
  title: 连接办公室 Wi-Fi，或让访客上网
  text: 员工用自己的账号连接无线网络 CORP。来访客人可在前台领取 CORP-Guest 的 WiFi 上网码，当天有效。
- id: printer
  title: Add a printer and print
  text: In Settings, choose Printers, Add, and then FollowMe. Collect your pages at any printer by holding your badge to it.
- id: printer
  title: 添加打印机并打印
  text: 在“设置”中选择“打印机”，添加 FollowMe。到任意一台打印机上刷工牌即可取件。
- id: software
  title: Install software on your computer
  text: Open Software Centre and pick the program. It needs no administrator rights. For a paid licence, ask your manager.
- id: software
  title: 在电脑上安装软件
  text: 打开“软件中心”，选择要装的程序，不需要管理员权限。收费软件的许可证须经主管同意。
- id: phishing
  title: Report a suspicious or phishing email
  text: Do not click its links or open its attachments. Press "Report" in Outlook. If you fell for a scam, call extension 8110.
- id: phishing
  title: 举报可疑邮件或钓鱼邮件
  text: 不要点击链接或打开附件，请在 Outlook 中点“举报”。如果已经受骗，请立即拨打分机 8110。
- id: restore
  title: Recover a deleted or overwritten file
  text: On the shared drive, right-click the folder, choose "Previous versions" and restore the document. Copies last 30 days.
- id: restore
  title: 恢复误删或被覆盖的文件
  text: 在共享盘上右键点击文件夹，选择“以前的版本”即可找回文档。副本保留 30 天。
- id: lost-device
  title: Report a lost or stolen laptop or phone
  text: Call extension 8110 at once, at any hour, so that the missing device can be wiped. Then tell your manager.
- id: lost-device
  title: 笔记本或手机丢失、被盗
  text: 设备丢了或被偷，请立即拨打分机 8110（全天有人），以便远程擦除数据，然后告知主管。
