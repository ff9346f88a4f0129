u5/		\m9		9		the lead is superb ! <sssss> go and see it .
u5/		\m2		2		the plot is a mess . <sssss> the acting is wooden !
u1/		\m6		2		the acting is wooden ! <sssss> i did n't laugh once .
u3/		\m9		9		go and see it . <sssss> a warm , funny film .
u4/		\m7		9		go and see it . <sssss> the score is lovely .
